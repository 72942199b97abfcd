name: blood-probe
task: classification
dataset: blood-cells
image:
  size: [112]
model:
  name: dinov2_small
  pretrained: facebook/dinov2-small
strategy:
  name: probe
simulation:
  split: dirichlet
  sites: 5
  alpha: 0.5
seed: 0
