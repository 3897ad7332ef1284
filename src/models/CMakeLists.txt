megalith_layer(models megalith_ops)
