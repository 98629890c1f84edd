// The results of device calls: the driver's CUresult, on both backends. cuore/status.py makes errors of them.
#pragma once

namespace cuore {

using Status = int;

inline constexpr Status kSuccess = 0;
inline constexpr Status kInvalidValue = 1;
inline constexpr Status kOutOfMemory = 2;
inline constexpr Status kNotInitialized = 3;
inline constexpr Status kDeinitialized = 4;
inline constexpr Status kOperatingSystem = 304;
inline constexpr Status kInvalidHandle = 400;
inline constexpr Status kIllegalState = 401;
inline constexpr Status kNotReady = 600;
inline constexpr Status kIllegalAddress = 700;
inline constexpr Status kLaunchTimeout = 702;
inline constexpr Status kAssert = 710;
inline constexpr Status kHardwareStackError = 714;
inline constexpr Status kIllegalInstruction = 715;
inline constexpr Status kMisalignedAddress = 716;
inline constexpr Status kLaunchFailed = 719;
inline constexpr Status kCooperativeLaunchTooLarge = 720;
inline constexpr Status kNotPermitted = 800;
inline constexpr Status kNotSupported = 801;
inline constexpr Status kStreamCaptureUnsupported = 900;
inline constexpr Status kStreamCaptureInvalidated = 901;
inline constexpr Status kStreamCaptureImplicit = 906;
inline constexpr Status kGraphExecUpdateFailure = 910;

}  // namespace cuore
