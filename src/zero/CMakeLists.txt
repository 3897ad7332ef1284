megalith_layer(zero megalith_offload)
