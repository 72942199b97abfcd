name: compression-pathmnist
task: classification
dataset: pathmnist
image:
  size: [28]
model:
  name: small_cnn
training:
  rounds: 200
  local_epochs: 5
  batch_size: 64
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
  schedule: constant
simulation:
  split: dirichlet
  sites: 5
  alpha: 0.5
