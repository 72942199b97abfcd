// What the modules share. The first seven mirror fedward/server/browsers/protocol.py.

/**
 * @typedef {object} Preparation
 * @property {number} height
 * @property {number} width
 * @property {"rgb" | "grey"} colour
 * @property {"depth" | "range" | "minmax" | "zscore"} intensity
 * @property {number[]} mean
 * @property {number[]} deviation
 */

/**
 * @typedef {object} Recipe
 * @property {number} epochs
 * @property {number} batch_size
 * @property {"sgd" | "adam" | "adamw"} optimizer
 * @property {number} momentum
 * @property {number} weight_decay
 * @property {number} focal_gamma
 * @property {number[] | null} class_weights
 * @property {number} proximal
 * @property {boolean} normalise_lr
 */

/**
 * @typedef {object} Protection
 * @property {number} clip
 * @property {number} deviation
 * @property {number | null} epsilon
 * @property {number | null} delta
 * @property {number} releases
 */

/**
 * @typedef {object} Terms
 * @property {number} format
 * @property {string[]} classes
 * @property {number} features
 * @property {string} backbone
 * @property {number} backbone_bytes
 * @property {number} min_cases
 * @property {number} max_staleness
 * @property {Preparation} preparation
 * @property {Recipe} recipe
 * @property {Protection} protection
 */

/**
 * @typedef {object} Receipt
 * @property {string} checksum
 * @property {number} base
 * @property {number} cases
 * @property {boolean} stale
 * @property {number | null} version
 * @property {number | null} weight
 */

/**
 * @typedef {object} Status
 * @property {Terms} terms
 * @property {number} round
 * @property {number} lr
 * @property {number} version
 * @property {string} digest
 * @property {Receipt[]} receipts
 * @property {boolean} [finished] The head is the final model's.
 */

/**
 * @typedef {object} Head
 * @property {number} version
 * @property {string} digest
 * @property {Values} values A row of weights for each class, and then the biases.
 */

/** @typedef {Float32Array<ArrayBuffer>} Values */

/**
 * @typedef {object} Update
 * @property {number} version With `digest`, the head that was trained.
 * @property {string} digest
 * @property {number} cases
 * @property {Values} values The change to that head.
 */

/**
 * @typedef {object} Listed An image in the store.
 * @property {string} id The SHA-256 of the file.
 * @property {string} name With the folders that it was added in.
 */

/**
 * @typedef {object} Decision What one study makes of an image.
 * @property {string} study
 * @property {string} id
 * @property {string | null} label
 * @property {boolean} rejected
 * @property {number} decided When, in milliseconds; 0 if never.
 */

/** @typedef {Listed & Omit<Decision, "study">} Case An image as this study sees it. */

/** @typedef {{ file: File, path: string }} Chosen */

/**
 * @typedef {object} Release An update that has left this browser, or is about to.
 * @property {string} checksum
 * @property {number} time
 * @property {number} base
 * @property {number} cases
 * @property {string} [refusal]
 */

/**
 * @typedef {object} RunState
 * @property {Status | null} status The last that was heard.
 * @property {Head | null} head
 * @property {Update & { labels?: string } | null} draft Neither clipped nor noised: it never leaves. `labels` is their fingerprint.
 * @property {Update | null} outbox Protected. Until the server has answered, these very bytes are sent again.
 * @property {Release[]} history
 */

/**
 * @typedef {object} Picture Rows of pixels, upright.
 * @property {number} width
 * @property {number} height
 * @property {Uint8ClampedArray | Uint16Array} samples
 * @property {number} stride Samples in one pixel.
 * @property {1 | 3} colours The first samples of a pixel that count.
 * @property {number} white
 */

export {};
