grid:
  method:
    FedAvg: {strategy.name: fedavg}
    FedProx: {strategy.name: fedprox}
    MOON: {strategy.name: moon}
    FedCMC: {}
    no fair weights: {strategy.weights: uniform}
    nor core set: {strategy.weights: uniform, strategy.core_set: false}
