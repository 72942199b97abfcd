trials: 30
ranges:
  training.lr: {low: 0.0001, high: 0.1, log: true}
  training.local_epochs: {low: 1, high: 10, whole: true}
  strategy.server_lr: {low: 0.0001, high: 1, log: true}
choices:
  training.batch_size: [8, 16, 32, 64, 128]
  augment.flip: [false, true]
