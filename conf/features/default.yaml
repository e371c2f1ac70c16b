# Named lists of columns. docs/features.md defines each column.
sets:
  source: [
    f0_mean, f0_std, f0_range, f0_median, f0_q1, f0_q3,
    jitter_local, shimmer_local, hnr,
  ]
  filter: [
    f1_mean, f2_mean, f3_mean, b1_mean, b2_mean, b3_mean,
    mfcc0, mfcc1, mfcc2, mfcc3, mfcc4, mfcc5, mfcc6,
    mfcc7, mfcc8, mfcc9, mfcc10, mfcc11, mfcc12,
    delta0_std, delta1_std, delta2_std, delta3_std, delta4_std, delta5_std, delta6_std,
    delta7_std, delta8_std, delta9_std, delta10_std, delta11_std, delta12_std,
  ]
  emotional: [
    f0_mean, f0_std, f0_range, f0_median, f0_q1, f0_q3,
    jitter_local, shimmer_local, hnr,
    rms_mean, rms_std, rms_max,
    centroid_mean, centroid_std, flux_mean, flux_std, rolloff_mean, rolloff_std,
    loudness_mean, loudness_cv, loudness_rise, loudness_fall, loudness_peaks,
    alpha_ratio, hammarberg, slope_0_500, slope_500_1500, h1_h2,
  ]
  linguistic: [
    f1_mean, f2_mean, f3_mean, b1_mean, b2_mean, b3_mean,
    mfcc0, mfcc1, mfcc2, mfcc3, mfcc4, mfcc5, mfcc6,
    mfcc7, mfcc8, mfcc9, mfcc10, mfcc11, mfcc12,
    delta1_std, delta2_std, delta3_std, delta4_std, delta5_std, delta6_std,
    accel1_std, accel2_std, accel3_std, accel4_std, accel5_std, accel6_std,
    speaking_rate, duration,
  ]
  pathological: [
    jitter_local, jitter_rap, jitter_ppq5,
    shimmer_local, shimmer_apq3, shimmer_apq5, hnr,
    f1_cv, f2_cv, f3_cv, b1_cv, b2_cv, b3_cv,
    f2_velocity_mean, f2_velocity_std, f2_velocity_p95,
  ]
  formants: [
    f1_mean, f2_mean, f3_mean, b1_mean, b2_mean, b3_mean,
  ]
  pitch_contour: [
    f0_contour1, f0_contour2, f0_contour3, f0_contour4,
  ]
  energy_contour: [
    rms_contour1, rms_contour2, rms_contour3, rms_contour4,
  ]
  formant_contour: [
    f1_contour1, f1_contour2, f1_contour3,
    f2_contour1, f2_contour2, f2_contour3,
    f3_contour1, f3_contour2, f3_contour3,
  ]
  cpps: [cpps]
  pauses: [
    pause_rate, pause_fraction, pause_max, run_mean, articulation_rate,
  ]
  egemaps: [
    F0semitoneFrom27.5Hz_sma3nz_amean, F0semitoneFrom27.5Hz_sma3nz_stddevNorm,
    F0semitoneFrom27.5Hz_sma3nz_percentile20.0, F0semitoneFrom27.5Hz_sma3nz_percentile50.0,
    F0semitoneFrom27.5Hz_sma3nz_percentile80.0, F0semitoneFrom27.5Hz_sma3nz_pctlrange0-2,
    F0semitoneFrom27.5Hz_sma3nz_meanRisingSlope, F0semitoneFrom27.5Hz_sma3nz_stddevRisingSlope,
    F0semitoneFrom27.5Hz_sma3nz_meanFallingSlope, F0semitoneFrom27.5Hz_sma3nz_stddevFallingSlope,
    loudness_sma3_amean, loudness_sma3_stddevNorm, loudness_sma3_percentile20.0,
    loudness_sma3_percentile50.0, loudness_sma3_percentile80.0, loudness_sma3_pctlrange0-2,
    loudness_sma3_meanRisingSlope, loudness_sma3_stddevRisingSlope, loudness_sma3_meanFallingSlope,
    loudness_sma3_stddevFallingSlope, spectralFlux_sma3_amean, spectralFlux_sma3_stddevNorm,
    mfcc1_sma3_amean, mfcc1_sma3_stddevNorm, mfcc2_sma3_amean, mfcc2_sma3_stddevNorm,
    mfcc3_sma3_amean, mfcc3_sma3_stddevNorm, mfcc4_sma3_amean, mfcc4_sma3_stddevNorm,
    jitterLocal_sma3nz_amean, jitterLocal_sma3nz_stddevNorm, shimmerLocaldB_sma3nz_amean,
    shimmerLocaldB_sma3nz_stddevNorm, HNRdBACF_sma3nz_amean, HNRdBACF_sma3nz_stddevNorm,
    logRelF0-H1-H2_sma3nz_amean, logRelF0-H1-H2_sma3nz_stddevNorm, logRelF0-H1-A3_sma3nz_amean,
    logRelF0-H1-A3_sma3nz_stddevNorm, F1frequency_sma3nz_amean, F1frequency_sma3nz_stddevNorm,
    F1bandwidth_sma3nz_amean, F1bandwidth_sma3nz_stddevNorm, F1amplitudeLogRelF0_sma3nz_amean,
    F1amplitudeLogRelF0_sma3nz_stddevNorm, F2frequency_sma3nz_amean, F2frequency_sma3nz_stddevNorm,
    F2bandwidth_sma3nz_amean, F2bandwidth_sma3nz_stddevNorm, F2amplitudeLogRelF0_sma3nz_amean,
    F2amplitudeLogRelF0_sma3nz_stddevNorm, F3frequency_sma3nz_amean, F3frequency_sma3nz_stddevNorm,
    F3bandwidth_sma3nz_amean, F3bandwidth_sma3nz_stddevNorm, F3amplitudeLogRelF0_sma3nz_amean,
    F3amplitudeLogRelF0_sma3nz_stddevNorm, alphaRatioV_sma3nz_amean, alphaRatioV_sma3nz_stddevNorm,
    hammarbergIndexV_sma3nz_amean, hammarbergIndexV_sma3nz_stddevNorm, slopeV0-500_sma3nz_amean,
    slopeV0-500_sma3nz_stddevNorm, slopeV500-1500_sma3nz_amean, slopeV500-1500_sma3nz_stddevNorm,
    spectralFluxV_sma3nz_amean, spectralFluxV_sma3nz_stddevNorm, mfcc1V_sma3nz_amean,
    mfcc1V_sma3nz_stddevNorm, mfcc2V_sma3nz_amean, mfcc2V_sma3nz_stddevNorm, mfcc3V_sma3nz_amean,
    mfcc3V_sma3nz_stddevNorm, mfcc4V_sma3nz_amean, mfcc4V_sma3nz_stddevNorm,
    alphaRatioUV_sma3nz_amean, hammarbergIndexUV_sma3nz_amean, slopeUV0-500_sma3nz_amean,
    slopeUV500-1500_sma3nz_amean, spectralFluxUV_sma3nz_amean, loudnessPeaksPerSec,
    VoicedSegmentsPerSec, MeanVoicedSegmentLengthSec, StddevVoicedSegmentLengthSec,
    MeanUnvoicedSegmentLength, StddevUnvoicedSegmentLength, equivalentSoundLevel_dBp,
  ]
