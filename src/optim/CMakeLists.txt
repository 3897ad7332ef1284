megalith_layer(optim megalith_params)
