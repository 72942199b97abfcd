name: private
task: classification
dataset: my-images
image:
  size: [32]
model:
  name: small_cnn
training:
  rounds: 40
  batch_size: 128
  optimizer: sgd
  lr: 1.0
  momentum: 0.0
compression:
  uplink:
    codec: adaptive
    ratio: 12.0
  downlink:
    codec: adaptive
    ratio: 12.0
privacy:
  unit: patient
  epsilon: 8.0
  delta: 1.0e-05
simulation:
  split: iid
  sites: 3
