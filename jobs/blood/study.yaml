# Eight kinds of blood cell (Acevedo et al., 2020), in class folders, dealt unevenly to five simulated sites.
name: blood
task: classification
dataset: blood-cells
image:
  size: 28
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
