"""The model for arms that have attributes or are very many. Only such a policy compiles these kernels."""
