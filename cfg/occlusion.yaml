# Generated clips of 32 frames, one for each seed. Validation uses seeds that training never sees.
names: [disc, square, triangle]
train: occlusion:1-2000
valid: occlusion:9001-9060
