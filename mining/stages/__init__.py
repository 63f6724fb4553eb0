"""The stages of a mining job, in the order that `mining.pipeline` calls them."""
