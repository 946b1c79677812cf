# oxherd train --config pipelines/example.yaml --data my-dataset
model: s
epochs: 50
batch_size: 32

assign:
  rule: center
  iou_weight: 3  # λ in SimOTA's cost

loss:
  box_weight: 5  # λ in the loss

augment:
  mosaic_prob: 1
  flip_prob: 0  # for objects whose left and right differ

evaluate.patience: 4
