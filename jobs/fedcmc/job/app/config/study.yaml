name: fedcmc
task: classification
dataset: endometrium
image:
  size: [224]
  colour: grey
  intensity: minmax
model:
  name: resnet18
training:
  rounds: 30
strategy:
  name: fedcmc
simulation:
  split: natural
