# Balanced accuracy against heterogeneity under each codec, as in Figure 1 of the compression comparison.
# fedward sweep jobs/blood/study.yaml benchmarks/heterogeneity.yaml --data FOLDER --out runs/heterogeneity
grid:
  Dirichlet α:
    "0.1": {simulation.alpha: 0.1}
    "0.5": {simulation.alpha: 0.5}
    IID: {simulation.split: iid}
  compression.uplink.codec: [none, qsgd, topk, adaptive]
