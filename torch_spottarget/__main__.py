from torch_spottarget.cli import main

main()
