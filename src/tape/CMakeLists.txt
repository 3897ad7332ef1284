megalith_layer(tape megalith_params)
