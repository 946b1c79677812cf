# How fast the network learns, and how much of it.
optim.lr: {log: [2e-4, 1e-2]}
optim.weight_decay: {log: [1e-3, 0.3]}
optim.freeze: {choice: [none, stage1, stage2]}
optim.freeze_batch_norm: {choice: [false, true]}
batch_size: {int: [8, 32], step: 8}
