name: private
task: classification
dataset: my-images
image: {size: 32}
model: {name: small_cnn}
training:
  rounds: 40
  batch_size: 128   # patients
  optimizer: sgd
  lr: 0.6
  momentum: 0
privacy:
  unit: patient
  epsilon: 8
  delta: 0.00001
compression:
  uplink: {codec: adaptive}
  downlink: {codec: adaptive}
simulation: {split: iid, sites: 3}
