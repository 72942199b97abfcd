name: chest-xray
task: multilabel
dataset: nih-cxr14
image:
  size: [32]
  colour: grey
model:
  name: small_cnn
training:
  rounds: 20
