name: blood
task: classification
dataset: blood-cells
image:
  size: [28]
model:
  name: small_cnn
training:
  rounds: 40
  batch_size: 32
  optimizer: sgd
  lr: 0.01
simulation:
  split: dirichlet
  sites: 5
  alpha: 0.5
