//! Analysis: the only user of candle.
