#pragma once

#define RSPD_VERSION "0.1.0"
