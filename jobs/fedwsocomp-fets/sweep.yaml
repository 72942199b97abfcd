grid:
  sites:
    non-IID: {}
    IID: {simulation.split: iid, simulation.sites: 4, evaluation.sites: []}
  compression.uplink.clusters: [3, 32, 64]
  compression.uplink.fraction: [0.2, 0.3, 0.6]
