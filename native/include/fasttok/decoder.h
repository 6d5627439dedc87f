// Ids to text.
#pragma once

#include "fasttok/common.h"
