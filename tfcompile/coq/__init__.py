"""A model's theorem for Coq. The proof trusts nothing here: the library in proofs/coq checks it all."""
