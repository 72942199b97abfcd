name: hippocampus
task: segmentation
dataset: hippocampus
image:
  size: [32, 48, 32]
model:
  name: unet
  channels: [8, 16, 32, 64]
training:
  rounds: 8
  batch_size: 1
  optimizer: adam
  lr: 0.005
augment:
  flip: false
simulation:
  split: iid
  sites: 2
