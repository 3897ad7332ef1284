megalith_layer(nn megalith_ops)
