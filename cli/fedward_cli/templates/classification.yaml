# A fedward study. Check it:   fedward validate study.yaml
# Try it on one machine:       fedward run study.yaml --data FOLDER --out runs/first
# Every key but name, task and dataset has a default; `fedward schema` describes them all.
name: my-study
task: classification
dataset: my-images            # the name under which each site has registered its data
# classes: [benign, malignant]  # their order; by default, all that the data has

image:
  size: 64                    # every image is resized to this
  colour: rgb                 # or grey

model:
  name: small_cnn             # or resnet18, resnet50, efficientnet_b0, mobilenet_v2, vit_b16
  # pretrained: timm/resnet18.a1_in1k   # a Hugging Face repository or a folder; this one fits resnet18
  # head_only: true           # train and send the last layer alone

training:
  rounds: 30
  local_epochs: 1
  batch_size: 32
  optimizer: adamw            # or sgd, adam
  lr: 0.001
  class_weights: none         # or balanced

augment:
  flip: false                 # turn on where left and right do not matter

holdout: {validation: 0.1, test: 0.2}   # shares of each site's patients

strategy:
  name: fedavg                # fedbuff waits for no site; fedcmc weighs by contribution

compression:                  # adaptive moves over 100 times fewer bytes than none
  uplink: {codec: adaptive}
  downlink: {codec: adaptive}

# privacy: {unit: patient, epsilon: 8}  # noise needs other training settings: see jobs/private

simulation:                   # how `fedward run` makes sites of one dataset
  split: dirichlet            # or iid, natural (the data's own sites), pooled (centralised)
  sites: 3
  alpha: 0.5                  # the smaller, the more the sites differ

seed: 0
