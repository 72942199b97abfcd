name: lgg
task: segmentation
dataset: lgg
regions:
  tumour: [1]
image:
  size: [64, 64, 32]
  channels: [t1, flair, t1ce]
  spacing: [3.75, 3.75, 4.7]
model:
  name: unet
  channels: [8, 16, 32, 64]
training:
  rounds: 30
  batch_size: 1
  optimizer: adam
  lr: 0.003
simulation:
  split: natural
