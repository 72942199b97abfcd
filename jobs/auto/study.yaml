# Segments pictures or volumes. fedward chooses every other key from the sites' summed fingerprint.
name: auto
task: segmentation
dataset: images
recipe: auto
