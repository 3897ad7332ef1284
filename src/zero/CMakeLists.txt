megalith_layer(zero megalith_params)
