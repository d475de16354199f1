//! Changing a checkpoint: the transaction and the ledger.
