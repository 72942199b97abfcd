name: private
task: classification
dataset: my-images
image: {size: 32}
model: {name: small_cnn}
training:
  rounds: 40
  batch_size: 128   # patients
  optimizer: sgd
  lr: 1
  momentum: 0
privacy:
  unit: patient
  epsilon: 8
  delta: 0.00001
compression:   # noise does not compress, so the usual ratio of 102 would cost much accuracy
  uplink: {codec: adaptive, ratio: 12}
  downlink: {codec: adaptive, ratio: 12}
simulation: {split: iid, sites: 3}
