# A fedward study. Check it:   fedward validate study.yaml
# Try it on one machine:       fedward run study.yaml --data FOLDER --out runs/first
# Every key but name, task and dataset has a default; `fedward schema` describes them all.
name: my-study
task: segmentation
dataset: my-volumes           # the name under which each site has registered its data

regions:                      # the mask values of each region; these are BraTS 2021's
  whole: [1, 2, 4]
  core: [1, 4]
  enhancing: [4]

image:
  channels: [t1, t1ce, t2, flair]   # the sequences, in order
  spacing: [1, 1, 1]          # mm; leave out to keep each volume's own
  size: [96, 96, 96]          # the training patch, in voxels
  intensity: zscore           # or minmax

model:
  name: unet                  # or segresnet
  channels: [16, 32, 64, 128, 256]

training:
  rounds: 30
  local_epochs: 1
  batch_size: 2
  optimizer: adamw            # or sgd, adam
  lr: 0.001

holdout: {validation: 0.1, test: 0.2}   # shares of each site's patients

strategy:
  name: fedavg                # fedbuff waits for no site; fsf3a suits sites of very different size

compression:                  # adaptive moves over 100 times fewer bytes than none
  uplink: {codec: adaptive}
  downlink: {codec: adaptive}

# privacy: {unit: patient, epsilon: 8}  # noise needs other training settings: see jobs/private

simulation:                   # how `fedward run` makes sites of one dataset
  split: iid                  # or natural (the data's own sites), dirichlet, pooled (centralised)
  sites: 3

seed: 0
