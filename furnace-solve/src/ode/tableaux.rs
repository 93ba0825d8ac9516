//! The coefficients of the methods.

/// An explicit Runge-Kutta method. Its last stage is the slope at the new state, which the next step starts from.
pub(super) struct Tableau {
    /// For each stage after the first, its place in the step, and the weights of the earlier slopes.
    pub(super) stages: &'static [(f64, &'static [f64])],
    /// The weights of the estimate of the error.
    pub(super) error: &'static [f64],
    /// The weights of the term `θ²(1 - θ)²` that the interpolant adds to the Hermite cubic.
    pub(super) quartic: &'static [f64],
}

pub(super) const CLASSICAL: Tableau = Tableau {
    stages: &[
        (0.5, &[0.5]),
        (0.5, &[0.0, 0.5]),
        (1.0, &[0.0, 0.0, 1.0]),
        (1.0, &[1.0 / 6.0, 1.0 / 3.0, 1.0 / 3.0, 1.0 / 6.0]),
    ],
    error: &[],
    quartic: &[],
};

/// Dormand and Prince (1980), with Shampine's interpolant.
pub(super) const DORMAND_PRINCE: Tableau = Tableau {
    stages: &[
        (0.2, &[0.2]),
        (0.3, &[3.0 / 40.0, 9.0 / 40.0]),
        (0.8, &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0]),
        (8.0 / 9.0, &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0]),
        (1.0, &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0]),
        (1.0, &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0]),
    ],
    error: &[71.0 / 57600.0, 0.0, -71.0 / 16695.0, 71.0 / 1920.0, -17253.0 / 339200.0, 22.0 / 525.0, -1.0 / 40.0],
    quartic: &[
        -12715105075.0 / 11282082432.0,
        0.0,
        87487479700.0 / 32700410799.0,
        -10690763975.0 / 1880347072.0,
        701980252875.0 / 199316789632.0,
        -1453857185.0 / 822651844.0,
        69997945.0 / 29380423.0,
    ],
};

/// Tsitouras (2011).
#[rustfmt::skip]
pub(super) const TSITOURAS: Tableau = Tableau {
    stages: &[
        (0.161, &[0.161]),
        (0.327, &[-0.008480655492356989, 0.335480655492357]),
        (0.9, &[2.8971530571054935, -6.359448489975075, 4.3622954328695815]),
        (0.9800255409045097, &[5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525]),
        (1.0, &[5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383]),
        (1.0, &[0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774]),
    ],
    error: &[
        -0.001780011052225777, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629, 0.5823571654525552,
        -0.45808210592918697, 1.0 / 66.0,
    ],
    quartic: &[
        -1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902, 47.37952196281928, -34.87065786149661, 2.5,
    ],
};

/// One stage of a Rosenbrock method.
pub(super) struct Stage {
    /// Its place in the step.
    pub(super) time: f64,
    /// The weights of the earlier stages in the state that the slope is taken at, and beside that slope.
    pub(super) state: &'static [f64],
    pub(super) coupling: &'static [f64],
    /// The weight of the slope's derivative by the time.
    pub(super) drift: f64,
}

/// Rodas4 (Hairer and Wanner, *Solving Ordinary Differential Equations II*, section VI.4).
pub(super) mod rodas {
    use super::Stage;

    pub(in crate::ode) const GAMMA: f64 = 0.25;

    #[rustfmt::skip]
    pub(in crate::ode) const STAGES: [Stage; 6] = [
        Stage { time: 0.0, state: &[], coupling: &[], drift: 0.25 },
        Stage { time: 0.386, state: &[1.544], coupling: &[-5.6688], drift: -0.1043 },
        Stage {
            time: 0.21,
            state: &[0.9466785280815826, 0.2557011698983284],
            coupling: &[-2.430093356833875, -0.2063599157091915],
            drift: 0.1035,
        },
        Stage {
            time: 0.63,
            state: &[3.314825187068521, 2.896124015972201, 0.9986419139977817],
            coupling: &[-0.1073529058151375, -9.594562251023355, -20.47028614809616],
            drift: -0.0362,
        },
        Stage {
            time: 1.0,
            state: &[1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895],
            coupling: &[7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616],
            drift: 0.0,
        },
        Stage {
            time: 1.0,
            state: &[1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1.0],
            coupling: &[8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
            drift: 0.0,
        },
    ];

    /// The weights of the terms `θ(1 - θ)` and `θ²(1 - θ)` that the interpolant adds to the chord.
    pub(in crate::ode) const INTERPOLANT: [[f64; 5]; 2] = [
        [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662],
        [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872],
    ];
}
