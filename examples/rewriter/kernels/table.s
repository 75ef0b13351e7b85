; Data that looks like a slot, and must come out unchanged.
.data
.globl table
.type table,@object
table:
  .long 0xbf800007, 0xbf800007
.size table, .-table
