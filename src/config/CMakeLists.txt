megalith_layer(config megalith_base)
