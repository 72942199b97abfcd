seeds: [0, 1, 2]
grid:
  uplink:
    none: {}
    qsgd 4: {compression.uplink: {codec: qsgd, levels: 4}}
    qsgd 8: {compression.uplink: {codec: qsgd, levels: 8}}
    qsgd 16: {compression.uplink: {codec: qsgd, levels: 16}}
    terngrad: {compression.uplink: {codec: terngrad}}
    signsgd: {compression.uplink: {codec: signsgd}, strategy.combine: majority_vote}
    topk 0.1: {compression.uplink: {codec: topk, fraction: 0.1}}
    topk 0.01: {compression.uplink: {codec: topk, fraction: 0.01}}
    topk 0.001: {compression.uplink: {codec: topk, fraction: 0.001}}
    randk 0.01: {compression.uplink: {codec: randk, fraction: 0.01}}
    hybrid: {compression.uplink: {codec: hybrid}}
