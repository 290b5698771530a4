"""The partitioner: from annotations to a program for every device, with its reasons and its cost."""
