#!/bin/bash -e
echo before
cat absent.txt
echo after
