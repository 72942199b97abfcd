seeds: [0, 1, 2]
grid:
  method:
    FedAvg: {strategy.name: fedavg}
    ASWA: {strategy.name: fedavg, strategy.weights: aswa}
    CLSL: {strategy.weights: cases}
    FSF3A: {}
