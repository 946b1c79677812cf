# Stronger augmentation than the built-in space reaches, for long runs on few images.
augment:
  mosaic_prob: {uniform: [0, 1]}
  mixup_prob: {uniform: [0, 1]}
  scale_min: {uniform: [0.2, 1]}
  scale_max: {uniform: [1, 2]}
  rotation: {uniform: [0, 30]}
  shear: {uniform: [0, 5]}
  translate: {uniform: [0, 0.3]}
  hue: {uniform: [0, 20]}
  saturation: {uniform: [0, 90]}
  value: {uniform: [0, 90]}
