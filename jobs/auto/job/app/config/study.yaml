name: auto
task: segmentation
dataset: images
recipe: auto
