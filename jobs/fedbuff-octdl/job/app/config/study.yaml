name: fedbuff-octdl
task: classification
dataset: octdl
classes: [AMD, DME, ERM, 'NO', RAO, RVO, VID]
image:
  size: [224]
model:
  name: resnet18
  pretrained: timm/resnet18.a1_in1k
training:
  rounds: 13
  class_weights: balanced
holdout:
  validation: 0.17
  test: 0.15
strategy:
  name: fedbuff
  buffer_size: 5
  staleness: sqrt
simulation:
  split: iid
  sites: 20
  staleness: 2.0
