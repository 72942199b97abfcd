name: lgg-slices
task: classification
dataset: lgg-slices
classes: [no_tumor, tumor]
image:
  size: [32]
model:
  name: small_cnn
training:
  rounds: 15
  batch_size: 32
  optimizer: adam
  lr: 0.001
simulation:
  split: natural
