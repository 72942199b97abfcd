# Five grades of diabetic retinopathy, from RetinaMNIST. Its grades are numbers, so `classes` is not needed.
name: retina
task: ordinal
dataset: retina
image: {size: 28}
model: {name: small_cnn}
training: {rounds: 30}
augment: {flip: true}
