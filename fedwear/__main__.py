from fedwear.cli import main

main()
