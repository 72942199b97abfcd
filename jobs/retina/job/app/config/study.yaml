name: retina
task: ordinal
dataset: retina
image:
  size: [28]
model:
  name: small_cnn
training:
  rounds: 30
augment:
  flip: true
