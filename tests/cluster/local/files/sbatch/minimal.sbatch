#!/bin/sh
./probe
