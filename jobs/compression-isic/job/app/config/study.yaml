name: compression-isic
task: classification
dataset: fed-isic2019
image:
  size: [200]
model:
  name: efficientnet_b0
training:
  rounds: 200
  local_epochs: 5
  batch_size: 32
  optimizer: sgd
  lr: 0.01
  momentum: 0.9
  schedule: constant
simulation:
  split: natural
