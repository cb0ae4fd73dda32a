"""From files and objects to graphs whose nodes have names."""
