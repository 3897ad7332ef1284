megalith_layer(data megalith_base)
